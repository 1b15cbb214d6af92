def lower(record):
    return record | {"text": record["text"].lower()}
