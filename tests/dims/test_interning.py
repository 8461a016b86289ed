"""One object stands for each key while it is in use, and unused ones are let go."""

from concurrent.futures import ThreadPoolExecutor

from shapewright.dims.interning import Interned


class Item:
    pass


def test_object_in_use_outlasts_many_that_are_dropped():
    table, kept = Interned(), Item()
    table.add("kept", kept)

    for key in range(50_000):
        table.add(key, Item())

    assert table.add("kept", Item()) is kept
    assert len(table._items) < 10_000


def test_key_of_a_dropped_object_takes_a_new_one():
    table, second = Interned(), Item()
    table.add("key", Item())

    assert table.add("key", second) is second
    assert table.add("key", Item()) is second


def test_threads_agree_on_each_object():
    table = Interned()

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: [table.add(key, Item()) for key in range(20_000)], range(4))

    assert all(other == first for other in others)
