import fcntl
import signal

from thunderloom.launch.single_window import SHOW_WINDOW_SIGNAL, first_window
from thunderloom.protocol.home import Home


def test_a_second_app_raises_the_first_unless_it_starts_at_login():
    home, received = Home.default(), []
    before = signal.signal(SHOW_WINDOW_SIGNAL, lambda number, _: received.append(number))
    try:
        with first_window(home, summon=True) as is_first:
            with first_window(home, summon=False) as at_login:
                assert (is_first, at_login, received) == (True, False, [])
            with first_window(home, summon=True) as by_hand:
                assert not by_hand
        with first_window(home, summon=True) as afterwards:
            assert (afterwards, received) == (True, [SHOW_WINDOW_SIGNAL])
    finally:
        signal.signal(SHOW_WINDOW_SIGNAL, before)


def test_an_app_that_holds_a_plain_flock_is_respected_and_keeps_its_pid():
    home = Home.default()
    home.create()
    with (path := home.path / "window.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        path.write_text("123")
        with first_window(home, summon=False) as is_first:
            assert not is_first
    assert path.read_text() == "123"
