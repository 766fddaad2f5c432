from hyperloom.judge.journal import Journal
from hyperloom.records.judging import Attempt, Variant
from hyperloom.store.run_folder import RunFolder


def test_an_interrupted_attempt_keeps_its_patch_and_is_made_again_under_a_new_number(tmp_path):
    run = RunFolder.create(tmp_path)
    done, cut_short = (Variant(backend="tune", summary=each, diff=each, root=tmp_path) for each in "ab")
    journal = Journal(run, "01-kernel")
    attempt = Attempt(backend="tune", summary="a", patch=journal.begin(done), outcome="compiled")
    journal.finish(Journal.question(done, None), attempt, False)
    unfinished = journal.begin(cut_short)

    resumed = Journal(run, "01-kernel")
    assert resumed.recall(Journal.question(done, None)) == attempt
    assert resumed.recall(Journal.question(cut_short, None)) is None
    assert resumed.begin(cut_short) == "01-kernel/attempts/0003.patch"
    assert run.read(unfinished) == "b"
