"""Whether a run reached a server of the test's own."""


def is_visited(server):
    try:
        server.accept()[0].close()
    except BlockingIOError:
        return False
    return True
