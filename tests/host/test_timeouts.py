import pytest
from support.commands import refusal

from rtpace.host.timeouts import VARIABLE, Timeouts


def test_the_variable_changes_only_what_it_names(timeouts):
    timeouts(listen_s=0.3)
    timeouts(answer_s=2)
    assert Timeouts.from_environment() == Timeouts(listen_s=0.3, answer_s=2)


@pytest.mark.parametrize(
    ("text", "cause"), [("0.3s", "JSON"), ('{"listen": 1}', "listen: Extra"), ('{"listen_s": 0}', "greater than 0")]
)
def test_a_bad_variable_is_named(text, cause, monkeypatch, free_port):
    monkeypatch.setenv(VARIABLE, text)
    message = refusal("status", "chain", "--broker", f"mqtt://127.0.0.1:{free_port}")
    assert VARIABLE in message and cause in message
