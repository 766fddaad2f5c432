started = []


def get_server_args():
    if not started:
        raise ValueError("no server has started")
    return started[0]
