"""A newcomer's first minute in a real window. It is written in `home_workflows.py`."""

from window import play


def test_first_minute(tmp_path):
    play("home_workflows.py", "first_minute", tmp_path)


def test_an_operator_shows_the_wait_cursor_and_then_its_progress(tmp_path):
    play("home_workflows.py", "wait_cursor", tmp_path)
