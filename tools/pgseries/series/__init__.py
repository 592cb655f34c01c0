"""The series: the release, git, apply, export, rebase and mail."""
