import pytest

from cloud_trainer.progress import in_background


def test_a_job_in_the_background_gives_its_result_or_its_error():
    with in_background(lambda _: 7) as result:
        assert result() == 7
    with in_background(lambda _: 1 / 0) as result, pytest.raises(ZeroDivisionError):
        result()


def test_an_interrupt_ends_an_endless_job():
    def endless(progress):
        while True:
            progress("Working", 0)

    with pytest.raises(KeyboardInterrupt), in_background(endless):
        raise KeyboardInterrupt
