import asyncio

import pytest

from hami_operator.admission import trying
from hami_operator.admission.mutation import admit
from hami_operator.admission.trial import Question, Room, carrier, questions_in, read_reply
from hami_operator.admission.trying import Trials
from hami_operator.formats import FormatError, names
from hami_operator.formats.limits import Defaults
from hami_operator.formats.publication import PublicSettings
from hami_operator.model.books import Snapshot
from tests.bodies import container, pod_body
from tests.values import ask, node, place, pod

OURS = {"schedulerName": names.SCHEDULER}


def question(count=1, *containers, spec=None, old=(), **limits):
    body = pod_body("new", *containers, spec=OURS | (spec or {}), gpu=1, **limits)
    return Question(body, count, old=old)


def text_of(*questions):
    return questions_in({"dryRun": True, "object": carrier(questions)})


async def rooms(books, *questions, namespace="team", trials=None):
    trials = trials or Trials(Defaults())
    return read_reply(await trials.reply(text_of(*questions), namespace, books))


def test_only_a_dry_run_is_a_trial():
    asking = carrier([question()])
    assert questions_in({"dryRun": False, "object": asking}) is None
    with pytest.raises(FormatError, match="is unknown"):
        admit(asking, PublicSettings())


async def test_only_the_caller_s_own_pods_can_make_way():
    running = pod(ask(), namespace="other")
    books, asked = place(Snapshot.of([node()]), running), question(old=(running.uid,))
    asked.pod["metadata"]["namespace"] = "other"
    assert (await rooms(books, asked))[0].placed == 0
    assert (await rooms(books, asked, namespace="other"))[0].placed == 1


async def test_no_other_team_s_pod_is_named():
    unaccounted = pod(ask(), name="private", namespace="other", node="n1", problem="bypassed")
    (room,) = await rooms(Snapshot.of([node()], [unaccounted]), question())
    assert room.reason == "NodeHasUnaccountedPod"
    assert "private" not in str(room)

    books = place(Snapshot.of([node()]), pod(ask(), name="private", namespace="other"))
    (room,) = await rooms(books, question(spec={"priority": 9}))
    assert (room.placed, room.evictions) == (1, 1)
    assert "private" not in str(room)


@pytest.mark.parametrize(
    ("questions", "words"),
    [
        ([question(1025)], "at most 64 workloads and 1,024 pods"),
        ([question()] * 65, "at most 64 workloads"),
        ([question(spec={"hostname": "x" * 2**20})], "at most 1024 KiB"),
        ([question(1, *(container(f"c{n}", gpu=1) for n in range(33)))], "the limit is 32"),
        ([question(-1)], "unreadable"),
        ([Question(question().pod, 1, staying=-1)], "unreadable"),
        ([question(spec={"tolerations": 7})], "unreadable"),
    ],
)
async def test_a_question_past_the_limits_is_refused(questions, words):
    with pytest.raises(FormatError, match=words):
        await rooms(Snapshot.of([node()]), *questions)


async def test_a_long_trial_holds_up_neither_the_loop_nor_another_namespace(monkeypatch):
    books, trials = Snapshot.of([node(f"n{n}", 8) for n in range(100)]), Trials(Defaults())
    large = [question(1024, mem=100)]
    long = [asyncio.create_task(rooms(books, *large, trials=trials)) for _ in range(20)]
    (room,) = await rooms(books, question(mem=17000), namespace="other", trials=trials)
    assert room.reason == "CardTooSmall"
    assert not any(each.done() for each in long)

    monkeypatch.setattr(trying, "SECONDS", 0.05)
    with pytest.raises(FormatError, match="gave up"):
        await rooms(books, *large, trials=trials)
    for each in long:
        each.cancel()


def test_what_a_newer_operator_adds_to_its_reply_is_passed_over():
    assert read_reply('denied: hami.io/gpu-trial: [{"wanted": 2, "novel": 1}]') == [Room(2)]


def test_a_refusal_that_is_no_reply_is_passed_on():
    with pytest.raises(FormatError, match="violates PodSecurity"):
        read_reply("the pod violates PodSecurity")
