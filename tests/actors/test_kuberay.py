"""The manifests, against KubeRay's own schemas and what its controller needs."""

import gzip
from pathlib import Path

import jsonschema
import pytest
import yaml
from ray.serve.schema import ServeDeploySchema

from rlmt.run.config_file import load_config
from rlmt.translation.service import Service

ROOT = Path(__file__).parents[2]
CONFIG_MAP, JOB = yaml.safe_load_all((ROOT / "configs/kuberay/rayjob.yaml").read_text())
SERVICE = yaml.safe_load((ROOT / "configs/kuberay/rayservice.yaml").read_text())
CLUSTERS = [JOB["spec"]["rayClusterSpec"], SERVICE["spec"]["rayClusterConfig"]]


def strict(schema):
    """Refuses unknown keys, which Kubernetes would drop."""
    if isinstance(schema, dict):
        closed = {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
        return closed | {key: strict(value) for key, value in schema.items()}
    return schema


@pytest.mark.parametrize("manifest", [JOB, SERVICE], ids=lambda manifest: manifest["kind"])
def test_a_manifest_fits_its_schema(data_folder, manifest):
    with gzip.open(data_folder / f"kuberay/ray.io_{manifest['kind'].lower()}s.yaml.gz") as file:
        versions = yaml.load(file, getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]["versions"]
    [schema] = [
        each["schema"]["openAPIV3Schema"] for each in versions if manifest["apiVersion"] == f"ray.io/{each['name']}"
    ]
    validator = jsonschema.Draft4Validator(strict(schema))
    validator.validate(manifest)
    assert not validator.is_valid(manifest | {"spec": manifest["spec"] | {"authOptions": {}}})


def test_both_clusters_get_a_token_and_run_the_ray_that_is_tested():
    for cluster in CLUSTERS:
        assert cluster["authOptions"] == {"mode": "token"}
        assert f"ray=={cluster['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()


def test_the_service_keeps_the_dashboard_and_leaves_the_gpu_to_rlmt():
    [head] = CLUSTERS[1]["headGroupSpec"]["template"]["spec"]["containers"]
    assert {"gcs-server", "dashboard", "serve"} <= {port["name"] for port in head["ports"]}
    [application] = ServeDeploySchema(**yaml.safe_load(SERVICE["spec"]["serveConfigV2"])).applications
    assert Service(**application.args).models and not application.deployments


def test_the_jobs_config_is_valid(tmp_path):
    (tmp_path / "run.yaml").write_text(CONFIG_MAP["data"]["run.yaml"])
    assert load_config(tmp_path / "run.yaml", []).stages
