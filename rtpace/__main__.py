from rtpace.cli import main

main()
