"""Stands in for amdsmi 7.0, with its keys, units and "N/A". GpuDriver installs it under ROCM_PATH."""

import ctypes
import json
import os
import time
from pathlib import Path

_FOLDER = Path(__file__).parents[2]
_NOT_SUPPORTED, _NOT_INIT = 2, 32
_initialised = False


class AmdSmiException(Exception):
    pass


class AmdSmiLibraryException(AmdSmiException):
    def __init__(self, err_code):
        super().__init__(err_code)
        self.err_code = err_code


def _state():
    while (state := json.loads((_FOLDER / "state.json").read_text())).get("hangs"):
        time.sleep(0.05)
    if state.get("crashes"):
        os._exit(139)
    return state


if _state()["vendor"] != "amd":
    print("Unable to find libamd_smi.so library try installing amd-smi-lib from your package manager")
    raise KeyError("libamd_smi.so")


def _gpu(handle, *, refusable=False):
    gpu = _state()["gpus"][handle.value - 1] | {"index": handle.value - 1}
    if refusable and gpu.get("unsupported"):
        raise AmdSmiLibraryException(_NOT_SUPPORTED)
    return gpu


def amdsmi_init():
    global _initialised
    _initialised = True


def amdsmi_get_processor_handles():
    """In PCI order, which here is the reverse of the runtime's."""
    if not _initialised:
        raise AmdSmiLibraryException(_NOT_INIT)
    present = [index for index, gpu in enumerate(_state()["gpus"]) if not gpu.get("lost")]
    return [ctypes.c_void_p(index + 1) for index in reversed(present)]


def amdsmi_get_gpu_device_uuid(handle):
    return _gpu(handle)["uuid"]


def amdsmi_get_gpu_asic_info(handle):
    return {"market_name": _gpu(handle)["name"] or "N/A", "target_graphics_version": "gfx942"}


def amdsmi_get_gpu_kfd_info(handle):
    index = _gpu(handle)["index"]
    return {"kfd_id": 40000 - index, "node_id": index + 2, "current_partition_id": 0}


if not _state().get("old"):

    def amdsmi_get_gpu_enumeration_info(handle):
        index = _gpu(handle)["index"]
        places = {"drm_render": 128 + index, "drm_card": index, "hsa_id": index + 2, "hip_id": index}
        return places | {"hip_uuid": f"GPU-{index + 1:016x}"}


def amdsmi_get_gpu_vram_usage(handle):
    return {"vram_total": 196592, "vram_used": _gpu(handle, refusable=True)["used_mib"] + 283}


def amdsmi_get_gpu_activity(handle):
    gpu = _gpu(handle)
    with (_FOLDER / "queried").open("a") as log:
        log.write(f"{gpu['index']}\n")
    percent = "N/A" if gpu.get("unsupported") else gpu["utilisation"]
    return {"gfx_activity": percent, "umc_activity": 0, "mm_activity": "N/A"}


def amdsmi_get_gpu_process_list(handle):
    return [
        {
            "name": "N/A",
            "pid": process["pid"],
            "mem": process["used_mib"] << 20,
            "engine_usage": {"gfx": 0, "enc": 0},
            "memory_usage": {"gtt_mem": 0, "cpu_mem": 0, "vram_mem": process["used_mib"] << 20},
            "cu_occupancy": "N/A",
        }
        for process in _gpu(handle, refusable=True)["processes"]
    ]
