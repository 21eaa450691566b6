from feynkac.cli import run

run()
