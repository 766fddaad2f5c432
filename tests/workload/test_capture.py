import pytest
import torch


@pytest.fixture(scope="module")
def recorded(new_project):
    text = """
        import multiprocessing, os

        def in_child():
            Server(200).negate(torch.arange(200.0))
            os._exit(0)

        if __name__ == "__main__":
            for step in range(3):
                scale(torch.zeros(100))
            for step in range(6):
                scale(torch.arange(100.0) + step)
            scale(torch.arange(1000.0), 0.5)

            pool = torch.arange(16 * 50.0).reshape(16, 50)
            accumulate(pool[2:10, 3:43], pool[12:14, 3:43], torch.tensor([5, 1]))

            child = multiprocessing.get_context("spawn").Process(target=in_child)
            child.start()
            child.join()
    """
    return new_project().record(text, "scale_kernel", "accumulate_kernel", "negate_kernel", "absent_kernel")


def test_calls_are_sorted_into_cases_and_counted(recorded):
    cases = recorded.cases("scale_kernel")
    assert [(case.launch.scalars["size"], case.calls) for case in cases] == [(100, 9), (1000, 1)]
    assert recorded.arguments(cases[1])[1] == 0.5


def test_real_data_replaces_a_dummy_warm_up(recorded):
    x, _ = recorded.arguments(recorded.cases("scale_kernel")[0])
    assert torch.equal(x, torch.arange(100.0) + 4)


def test_arguments_are_kept_as_before_the_call_with_strides_offsets_and_aliasing(recorded):
    total, x, rows = recorded.arguments(recorded.cases("accumulate_kernel")[0])
    pool = torch.arange(16 * 50.0).reshape(16, 50)
    assert torch.equal(total, pool[2:10, 3:43]) and torch.equal(x, pool[12:14, 3:43])
    assert (total.stride(), total.storage_offset(), x.storage_offset()) == ((50, 1), 103, 603)
    assert total.untyped_storage().data_ptr() == x.untyped_storage().data_ptr()
    assert rows.tolist() == [5, 1]


def test_a_method_with_a_property_in_a_child_process_is_recorded_as_a_launch_with_its_grid(recorded):
    [case] = recorded.cases("negate_kernel")
    assert (case.callee.kind, case.launch.grid) == ("launch", (2,))
    assert "cannot be called on its own" in recorded.capture.recordings["negate_kernel"].notes[0]


def test_a_kernel_that_never_ran_has_a_reason(recorded):
    assert "did not launch it" in recorded.capture.missed["absent_kernel"]


def test_past_the_cap_payloads_are_resampled_and_indices_kept(project):
    text = """
        total = torch.zeros(4000, 40)
        total[:400] = torch.tensor([3.0, 7.0]).repeat(20)
        rows = torch.arange(100_000).flip(0) % 4000
        for count in (2, 5):
            accumulate(total, torch.zeros(count, 40), rows)
    """
    recorded = project.record(text, "accumulate_kernel", capture_cap_mb=1)
    first, second = recorded.cases("accumulate_kernel")
    total, _, rows = recorded.arguments(first)
    assert total.shape == (4000, 40) and total.unique().tolist() == [3, 7]
    assert torch.equal(rows, torch.arange(100_000).flip(0) % 4000)
    assert first.storages[2].blob == second.storages[2].blob
    assert len(list(recorded.folder.blobs.iterdir())) == 4
    assert "resampled" in recorded.capture.recordings["accumulate_kernel"].notes[0]


def test_many_sizes_make_few_cases_that_stand_for_every_call(project):
    recorded = project.record("for size in range(1, 257): scale(torch.ones(size))", "scale_kernel")
    cases = recorded.cases("scale_kernel")
    assert len(cases) < 30
    assert sum(case.calls for case in cases) == 256


@pytest.mark.parametrize(
    "ending", ["child.kill()", "os.system(f'kill {child.pid}'); child.join()", "os._exit(0)"]
)
def test_a_server_process_is_heard_however_it_ends(project, ending):
    text = f"""
        import multiprocessing, os, time

        def serve(ready):
            scale(torch.ones(10))
            ready.set()
            time.sleep(600)

        context = multiprocessing.get_context("fork")
        child = context.Process(target=serve, args=(ready := context.Event(),))
        child.start()
        ready.wait()
        {ending}
    """
    assert len(project.record(text, "scale_kernel").cases("scale_kernel")) == 1


def test_a_process_killed_from_outside_is_reported(project):
    text = """
        import os
        if (pid := os.fork()) == 0:
            scale(torch.ones(10))
            os.system(f"kill -9 {os.getpid()}")
        os.waitpid(pid, 0)
    """
    [warning] = project.record(text, "scale_kernel").capture.warnings
    assert "died before it could save" in warning
