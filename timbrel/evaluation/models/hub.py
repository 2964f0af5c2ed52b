"""Finding an evaluation model on the hub or in a folder."""

from typing import Any

from util.errors import TimbrelError
from util.files import user_path
from util.hub import Role, exact_revision, is_folder, read_model_config
from util.pretrained import first_line, quiet_transformers

_ROLE = Role("judges", "evaluation model", "Without the hub, name a folder that holds it.")


def open_model(name: str, processor_class: Any) -> tuple[str, str, dict[str, Any], Any]:
    """Return the location, exact revision, config and processor of a model on the hub or in a folder."""
    place = str(user_path(name).resolve()) if is_folder(name) else name
    try:
        with quiet_transformers():
            processor = processor_class.from_pretrained(place, trust_remote_code=False)
    except Exception as error:  # from the network, the hub client or a malformed file
        raise TimbrelError(
            f"Cannot get '{name}' from a folder or the model hub. Check the name and the connection. "
            f"({first_line(error)})"
        ) from error
    return place, exact_revision(place, None, _ROLE), read_model_config(place, None, _ROLE), processor
