"""Rows to a padded batch."""

import numpy as np

from raypipe.rows import Ints, Rows, positions_within

IGNORED = -100


def padded(rows: Rows, width: int | None, pad_id: int) -> dict[str, Ints]:
    """Pads to `width`, or to the longest row. Padding is found by position, since pad may equal EOS."""
    lengths = rows.input_ids.lengths
    real = np.arange(width or lengths.max()) < lengths[:, None]
    input_ids = np.full(real.shape, pad_id, np.int64)
    input_ids[real] = rows.input_ids.values
    position_ids = np.zeros(real.shape, np.int64)
    position_ids[real] = positions_within(rows.seq_lengths.values)
    return {
        "input_ids": input_ids,
        "attention_mask": real.astype(np.int64),
        "position_ids": position_ids,
        # Position 0 is padding or a document's first token, which the document before must not predict.
        "labels": np.where(position_ids == 0, IGNORED, input_ids),
    }
