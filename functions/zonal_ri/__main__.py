from zonal_ri.cli import main

main()
