"""Reading EasyVC's configs, dumps and eval lists. docs/easyvc.md lists what differs."""
