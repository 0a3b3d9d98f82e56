from widemargin.cli.main import run

run()
