OFFSET = False


def has_offset():
    return OFFSET
