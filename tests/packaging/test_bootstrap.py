import pytest

import bootstrap


@pytest.mark.parametrize(("macos", "qt"), [("15.7.1", "6.11."), ("26.2", "6.12."), ("", "6.12.")])
def test_a_clone_gets_the_qt_that_was_built_for_its_macos(macos, qt):
    pins = [pin for pin in bootstrap.pins_for(macos) if pin.startswith(("pyside6", "shiboken6"))]
    assert [pin.partition("==")[2][:5] for pin in pins] == [qt, qt]
