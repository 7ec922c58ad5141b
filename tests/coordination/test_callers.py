"""Whom the tasks' ports admit, besides members."""

from eagerfleet_worker.coordinator import callers


def test_a_client_is_admitted_while_it_follows_and_for_a_while_after(monkeypatch):
    known = callers.Callers()
    known.greet("10.0.0.1")
    monkeypatch.setattr(callers, "LINGER_SECONDS", 0)
    with known.present("10.0.0.2"):
        assert known.neighbourhood(["10.0.0.3"]).callers == ["10.0.0.1", "10.0.0.2", "10.0.0.3"]
    assert known.neighbourhood([]).callers == ["10.0.0.1"]
