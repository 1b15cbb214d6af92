"""The checked types of single values in the stored records."""

from typing import Annotated

from msgspec import Meta

Natural = Annotated[int, Meta(ge=0, le=2**63 - 1)]
# No part may be empty or "..", so a record cannot point outside its dataset.
InnerPath = Annotated[str, Meta(pattern=r"\A\.?\w[\w.-]*(/\w[\w.-]*)*\Z")]
Name = Annotated[str, Meta(pattern=r"\A\w[\w.-]*\Z")]  # becomes a folder
