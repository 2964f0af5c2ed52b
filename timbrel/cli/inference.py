"""Convert an eval list, with the flags of EasyVC's inference.py."""

import argparse

from util.files import user_path

_AVERAGING, _ONE_SHOT = ("a2a_vc", "m2m_vc"), ("oneshot_vc", "oneshot_resyn")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--exp_dir", metavar="DIR", required=True, help="a run's folder")
    parser.add_argument("--eval_list", metavar="JSON", required=True, help="entries with ID, src_wav and trg_wav")
    parser.add_argument("--epochs", metavar="N", type=int, required=True, help="uses DIR/ckpt/epoch_N.pth")
    parser.add_argument(
        "--task", choices=_AVERAGING + _ONE_SHOT, required=True, help="the oneshot tasks use only the first trg_wav"
    )
    parser.add_argument("--infer_dataset", metavar="NAME", required=True, help="writes to DIR/inference_NAME/TASK/N")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N (default: cpu)")
    parser.add_argument("--src_resyn", action="store_true", help="also write each source through the vocoder alone")
    parser.add_argument("--sge_task_id", metavar="I", type=int, default=1, help="convert part I of the list, from 1")
    parser.add_argument("--sge_n_tasks", metavar="COUNT", type=int, default=1, help="the number of parts")


def run(arguments: argparse.Namespace) -> None:
    from model.files.checkpoints import FOLDER_NAME
    from timbrel.conversion.easyvc import ReferenceConverter, convert_listed
    from timbrel.easyvc.eval_list import read_eval_list, shard
    from util.errors import TimbrelError, name_few

    listed = read_eval_list(user_path(arguments.eval_list))
    conversions = shard(listed, arguments.sge_task_id, arguments.sge_n_tasks)
    run_folder = user_path(arguments.exp_dir)
    if not (checkpoint := run_folder / FOLDER_NAME / f"epoch_{arguments.epochs}.pth").is_file():
        saved = [path.stem.removeprefix("epoch_") for path in checkpoint.parent.glob("epoch_*.pth")]
        raise TimbrelError(f"There is no {checkpoint}. Check --exp_dir and --epochs (saved there: {name_few(saved)}).")
    folder = run_folder / f"inference_{arguments.infer_dataset}" / arguments.task / str(arguments.epochs)
    converter = ReferenceConverter(checkpoint, arguments.device)
    convert_listed(converter, conversions, folder, arguments.task in _ONE_SHOT, arguments.src_resyn)
