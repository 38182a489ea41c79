from taskyard_scheduler.core.model import ids


def test_every_prefix_of_an_id_leads_back_to_its_task():
    for seq in (9_000_001, 9_000_002, 9_004_095, 9_070_000):
        id = ids.task_id(seq, ids.id_suffix(bytes(9)))
        assert len(id) == ids.FULL_LENGTH
        assert all(seq in ids.candidates(id[:length], 9_070_000, 9_000_001) for length in range(2, 37))
        assert list(ids.candidates(id[:8], 2**32)) == [seq]
