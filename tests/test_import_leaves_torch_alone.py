def test_import_pycoll_does_not_import_torch(launch, tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    script = tmp_path / "script.py"  # its folder comes first on the path, torch installed or not
    script.write_text("import pycoll, pycoll.integrations\nprint(pycoll.allreduce.__name__)")

    result = launch(None, script)

    assert (result.returncode, result.stdout) == (0, "allreduce\n"), result.output
