"""A store on its own, without a scheduler."""

from taskyard_scheduler.store.opening import new_store


async def open_store(database):
    store = new_store(database)
    try:
        await store.prepare()
    except BaseException:
        await store.close()
        raise
    return store
