import harness

pytest_plugins = ["harness.plugin"]

harness.prepare_environment()
