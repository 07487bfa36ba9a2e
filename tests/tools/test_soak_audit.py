"""The soak's audit finds each kind of fault when it is planted in a clean run's records."""

from dataclasses import dataclass, replace

import pytest

from scripts.soak import audit
from scripts.soak.job import Behaviour, Choice, Job, Kind, Observed
from scripts.soak.server import Footprint

OUTCOMES = [*audit.OUTCOME_OF_CODE.values(), "unavailable", "failed"]


@dataclass
class Run:
    job: Job
    observed: Observed
    log: list
    metrics: dict

    def faults(self):
        leaver = Job("b", "/v1/completions", True, "Hi", 5, behaviour=Behaviour.LEAVES_READING)
        records = [(self.job, self.observed), (leaver, Observed(reply_ids={"second"}))]
        found = audit.log_faults(records, self.log)
        return [*found, *audit.counter_faults(records, self.log, self.metrics)]

    def count(self, **outcomes):
        for name, count in outcomes.items():
            self.metrics[f'requests_total{{outcome="{name}"}}'] = count


@pytest.fixture
def run():
    """One request was completed, and the client of another left."""
    observed = Observed("OK", {"first"}, {0: Choice([7, 8], endings=1)})
    observed.set_usage(prompt=3, completion=2, cached=0)
    log = [
        {"request_id": "a", "code": "OK", "prompt_tokens": 3, "completion_tokens": 2},
        {"request_id": "b", "code": "CANCELLED", "prompt_tokens": 3, "completion_tokens": 1},
    ]
    job = Job("a", "Generate", True, "Hi", 2, own_tokens=(7, 8))
    run = Run(job, observed, log, {"generated_tokens_total": 4})
    run.count(**dict.fromkeys(OUTCOMES, 0) | {"completed": 1, "cancelled": 1})
    return run


def test_a_clean_run_passes_even_if_the_leavers_reply_was_finished(run):
    assert run.faults() == []
    run.count(completed=2, cancelled=0)
    assert run.faults() == []


@pytest.mark.parametrize(
    ("plant", "complaint"),
    [
        (lambda run: run.log.pop(), "0 lines"),
        (lambda run: run.log.append(run.log[0]), "2 lines"),
        (lambda run: run.log.append(run.log[0] | {"request_id": "c"}), "never sent"),
        (lambda run: run.log[1].update(code="INTERNAL"), "says INTERNAL"),
        (lambda run: run.log[0].update(code="RESOURCE_EXHAUSTED"), "its client OK"),
        (lambda run: run.log[0].update(prompt_tokens=4), "the log counts"),
        (lambda run: run.observed.choices[0].tokens.append(8), "3 tokens came"),
        (lambda run: run.observed.choices[0].tokens.__setitem__(0, 9), "another request's"),
        (
            lambda run: run.observed.choices.update({0: Choice([7, 8], endings=2)}),
            "ended this often",
        ),
        (lambda run: run.observed.choices.clear(), "ended this often"),
        (lambda run: run.observed.reply_ids.add("second"), "2 requests got reply"),
        (lambda run: run.observed.usage.update(completion=1), "its usage"),
        (lambda run: setattr(run.observed, "fault", "HTTP 500"), "HTTP 500"),
        (lambda run: setattr(run.job, "word", "x"), "does not fit its schema"),
        (lambda run: setattr(run.job, "kind", Kind.INVALID), "says OK"),
        (lambda run: run.count(completed=2), "spillway_requests_total"),
        (lambda run: run.count(cancelled=0), "spillway_requests_total"),
        (lambda run: run.count(completed=0, cancelled=2), "spillway_requests_total"),
        (lambda run: run.count(failed=1), "spillway_requests_total"),
        (lambda run: run.metrics.update(generated_tokens_total=2), "were generated"),
        (lambda run: run.metrics.update(generated_tokens_total=8), "were generated"),
    ],
)
def test_a_planted_fault_is_found(run, plant, complaint):
    plant(run)
    assert complaint in "\n".join(run.faults())


def test_a_run_that_missed_a_state_fails(run):
    faults = list(
        audit.coverage_faults([(run.job, run.observed)], [{"protocol": "grpc", "code": "OK"}])
    )
    assert {"no Chat request was completed", "no grpc request was stalled"} <= set(faults)
    assert "no Generate request was completed" not in faults


@pytest.mark.parametrize("leak", [{"memory": 111}, {"descriptors": 13}, {"threads": 29}])
def test_growth_beyond_a_bound_is_found(leak):
    early = Footprint(memory=100, descriptors=12, threads=20)
    assert list(audit.growth_faults(early, Footprint(110, 12, 28), 10)) == []
    assert len(list(audit.growth_faults(early, replace(early, **leak), 10))) == 1
