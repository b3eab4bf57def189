from examples.progress.app import main


def test_the_reader_prints_each_file_and_stops_with_the_import(database_url, monkeypatch, capsys):
    monkeypatch.setenv("DBOS_DATABASE_URL", database_url)
    main()
    assert capsys.readouterr().out.splitlines() == [
        " 33% customers.csv",
        " 66% orders.csv",
        "100% refunds.csv",
        "Imported 300 rows",
    ]
