try:
    from pgseries.main import main
except KeyboardInterrupt:
    raise SystemExit(130) from None

main()
