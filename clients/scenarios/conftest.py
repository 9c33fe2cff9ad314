from drivers import COMMANDS


def pytest_addoption(parser):
    parser.addoption("--clients", default=",".join(COMMANDS), help="with commas between them")
