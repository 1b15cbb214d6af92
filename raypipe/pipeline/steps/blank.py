"""Drops the documents that have no text. It comes first, so that no other step sees a null."""

from raypipe.pipeline.steps.base import Documents, Mask
from raypipe.rows import Ragged


def drop_blank(documents: Documents) -> tuple[Documents, dict[str, Mask]]:
    is_null = documents.texts.is_null().to_numpy(zero_copy_only=False)
    return documents, {"null": is_null, "empty": Ragged.from_bytes_array(documents.texts).lengths == 0}
