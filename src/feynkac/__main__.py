from feynkac.cli import main

main()
