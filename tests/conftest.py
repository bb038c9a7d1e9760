def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the tests marked thorough")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--thorough"):
        items[:] = [item for item in items if not item.get_closest_marker("thorough")]
    # An xdist_group runs serially on one worker, so grouped tests are scheduled first.
    items.sort(key=lambda item: item.get_closest_marker("xdist_group") is None)
