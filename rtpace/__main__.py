from rtpace.cli.main import main

main()
