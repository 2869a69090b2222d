"""Builds host code against a stand-in for CUDA, runs it, and records what it asks of the GPU."""

from jaxcuda_ext._host.arguments import HostCall
from jaxcuda_ext._host.devices import Hardware, typical_hardware
from jaxcuda_ext._host.recording import (
    ALIGNMENT,
    ComputeStep,
    CopyStep,
    FillStep,
    LaunchStep,
    Place,
    Recording,
    Step,
    UploadStep,
)
from jaxcuda_ext._host.types import Export
from jaxcuda_ext._host.unit import HostUnit

__all__ = [
    "ALIGNMENT",
    "ComputeStep",
    "CopyStep",
    "Export",
    "FillStep",
    "Hardware",
    "HostCall",
    "HostUnit",
    "LaunchStep",
    "Place",
    "Recording",
    "Step",
    "UploadStep",
    "typical_hardware",
]
