"""Lets the BOP toolkit's scripts open a dataset that is not one of BOP's own.

The toolkit has a fixed table of datasets. With this file's folder on `PYTHONPATH`, each of its
processes reads any other dataset's objects, scenes and image size from that dataset's files.
"""

import sys
from pathlib import Path
from typing import Any

from bop_toolkit_lib import dataset_params, inout

# A dataset of the toolkit's whose layout is the plain one.
_TEMPLATE = "lm"
_VSD_DELTA_MM = 15

_listed_model_params = dataset_params.get_model_params
_listed_split_params = dataset_params.get_split_params
_parse_result_filename = inout.parse_result_filename


def get_model_params(
    datasets_path: str, dataset_name: str, model_type: str | None = None
) -> dict[str, Any]:
    """The toolkit's function of this name, with the objects that `models_info.json` lists."""
    if _is_listed(dataset_name):
        return _listed_model_params(datasets_path, dataset_name, model_type)
    template = _listed_model_params(datasets_path, _TEMPLATE, model_type)
    params = _moved(template, datasets_path, dataset_name)
    infos = inout.load_json(params["models_info_path"], keys_to_int=True)
    params["obj_ids"] = sorted(infos)
    params["symmetric_obj_ids"] = [
        obj_id
        for obj_id, info in infos.items()
        if info.get("symmetries_continuous") or info.get("symmetries_discrete")
    ]
    return params


def get_split_params(
    datasets_path: str, dataset_name: str, split: str, split_type: str | None = None
) -> dict[str, Any]:
    """The toolkit's function of this name, with the scenes and photos that the split has."""
    if _is_listed(dataset_name):
        return _listed_split_params(datasets_path, dataset_name, split, split_type)
    template = _listed_split_params(datasets_path, _TEMPLATE, split, split_type)
    params = _moved(template, datasets_path, dataset_name)
    photo = next(Path(params["split_path"]).glob("*/rgb/[0-9]*"), None)
    if photo is None:
        raise FileNotFoundError(f"{params['split_path']} holds no scenes with photos.")
    height, width = inout.load_im(photo).shape[:2]
    return params | {
        "name": dataset_name,
        "scene_ids": dataset_params.get_present_scene_ids(params),
        "im_size": (width, height),
        "rgb_tpath": str(Path(params["rgb_tpath"]).with_suffix(photo.suffix)),
        "depth_range": None,
        "azimuth_range": None,
        "elev_range": None,
    }


def parse_result_filename(result_filename: str) -> tuple[Any, ...]:
    """The toolkit's function of this name, which also gives the dataset a tolerance for VSD.

    Each script keeps those tolerances in its own global `p`.
    """
    parts = _parse_result_filename(result_filename)
    dataset_name = parts[2]
    settings = getattr(sys.modules["__main__"], "p", {})
    for error in [settings, *settings.get("errors", [])]:
        if "vsd_deltas" in error:
            error["vsd_deltas"].setdefault(dataset_name, _VSD_DELTA_MM)
    return parts


def _is_listed(dataset_name: str) -> bool:
    try:
        _listed_model_params("", dataset_name)
    except KeyError:
        return False
    return True


def _moved(params: dict[str, Any], datasets_path: str, dataset_name: str) -> dict[str, Any]:
    """The template's parameters, with their paths in another dataset's folder."""
    template_folder = Path(datasets_path, _TEMPLATE)
    folder = Path(datasets_path, dataset_name)
    paths = {
        key: str(folder / Path(path).relative_to(template_folder))
        for key, path in params.items()
        if key.endswith("path")
    }
    return params | paths


dataset_params.get_model_params = get_model_params
dataset_params.get_split_params = get_split_params
inout.parse_result_filename = parse_result_filename
