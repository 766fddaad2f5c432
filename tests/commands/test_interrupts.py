import signal

import pytest

TO_ANOTHER_THREAD = """
    import signal, threading, time
    from concurrent.futures import ThreadPoolExecutor
    from hyperloom.commands.interrupts import on_interrupt

    def search():
        time.sleep(0.3)  # Until the main thread waits.
        signal.pthread_kill(threading.get_ident(), {number})
        return stopped.wait(20)

    stopped = threading.Event()
    signal.signal({number}, signal.SIG_DFL)  # A shell's background job ignores some.
    with ThreadPoolExecutor() as pool:
        try:
            with on_interrupt(lambda number: stopped.set()):
                (searching := pool.submit(search)).result()
        except KeyboardInterrupt:
            print(searching.result())
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_that_reaches_another_thread_stops_the_work_that_the_main_one_waits_for(project, number):
    assert project.python(project.write("main.py", TO_ANOTHER_THREAD.format(number=int(number)))) == "True\n"
