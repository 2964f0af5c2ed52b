"""Taking over from EasyVC: its configs, its dumps and its eval lists. docs/easyvc.md lists what differs."""
