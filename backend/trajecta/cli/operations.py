"""Commands for operators."""

import sys
from pathlib import Path

import click

from trajecta.cli.options import INPUT_FILE, OUTPUT_FILE, load_settings, open_configured_database
lazy from trajecta.audit.chain import ChainHead, verify_chain
lazy from trajecta.audit.service import get_command_actor, record_access
lazy from trajecta.erasures.service import erase_patient
lazy from trajecta.operations.backup import create_backup, restore_backup
lazy from trajecta.operations.doctor import check_installation
lazy from trajecta_models.inference.cmdstan import list_stan_programs, load_stan_model
lazy from trajecta_models.inference.conda import get_cache_directory

audit = click.Group("audit", help="Check the audit trail.")


@click.command()
@click.argument("file", type=OUTPUT_FILE)
def backup(file: Path) -> None:
    """Write a consistent copy of the database to FILE. The service can keep running."""
    database = open_configured_database()
    record_access(database, get_command_actor(), "exported", "backup", ())
    create_backup(database, file)
    print(f"Backed up to {file}. It holds patient data: keep it as safely as the database.")


@click.command()
@click.argument("file", type=INPUT_FILE)
def restore(file: Path) -> None:
    """Restore a backup into an empty database, SQLite or PostgreSQL."""
    restore_backup(open_configured_database(), file)
    print(f"Restored from {file}.")


@click.command()
@click.argument("patient_id")
@click.option("--yes", is_flag=True, help="Skip the confirmation prompt.")
def erase(patient_id: str, yes: bool) -> None:
    """Permanently delete all data about a patient."""
    if not yes:
        click.confirm(f"Erase {patient_id} for good?", abort=True)
    erase_patient(open_configured_database(), patient_id, get_command_actor())
    print("Erased. Earlier backups still hold the patient.")


@click.command()
def prepare() -> None:
    """Install CmdStan and compile the Stan models ahead of the first fit."""
    for program in list_stan_programs():
        print(f"Compiling {program.parent.name}", flush=True)
        load_stan_model(program)
    print(f"Ready, in {get_cache_directory()}")


@click.command()
def doctor() -> None:
    """Check the installation, and report how to fix each problem."""
    findings = list(check_installation(load_settings()))
    for subject, problem in findings:
        print(f"{'PROBLEM' if problem else 'ok':8}{subject}" + (f": {problem}" if problem else ""))
    sys.exit(any(finding.problem for finding in findings))


@audit.command("verify")
@click.option("--head", type=(int, str), metavar="ENTRY SEAL", help="An entry and its seal, from an earlier check.")
def verify_audit(head: tuple[int, str] | None) -> None:
    """Recompute every seal, and print the chain head."""
    newest = verify_chain(open_configured_database(), ChainHead(*head) if head else None)
    print(f"Intact. Head: {newest.entry} {newest.seal}")
