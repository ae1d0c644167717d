from thunderloom.domain.node import Versions
from thunderloom.domain.profile import Profile, ProfileTimings, StepBreakdown
from thunderloom.domain.speed import NodeSpeed
from thunderloom.node.profiling.store import MAX_PROFILES, ComputeSetup, ProfileKey, ProfileStore

VERSIONS = Versions(thunderloom="1", protocol=1, mlx="0.32.5")
RIG = ComputeSetup(chip="M4", device="metal", blas_threads=None, versions=VERSIONS)


def keep(store, fingerprint, measured_s=0):
    step = StepBreakdown(tokens=1, component_ms={"logits": 1})
    timings = ProfileTimings(
        device="metal",
        dtype="bfloat16",
        context_tokens=512,
        decode=step,
        prefill=step,
        weights_ms=1,
        cache_ms=0,
    )
    speed = NodeSpeed(weight_bytes_per_s=1, cache_bytes_per_s=1, flops_per_s=1, layer_ms=0)
    profile = Profile(fingerprint=fingerprint, measured_s=measured_s, timings=timings, speed=speed)
    subject = ProfileKey(rig=RIG, fingerprint=fingerprint, dtype="bfloat16", context_tokens=512)
    store.save(subject, profile)
    return subject, profile


def test_a_profile_outlasts_the_agent_but_not_a_change_of_device_or_mlx(tmp_path):
    subject, profile = keep(ProfileStore(tmp_path), "a")
    store = ProfileStore(tmp_path)
    assert store.find(subject) == profile
    assert store.speeds(RIG) == {"a": profile.speed}
    for change in ({"device": "cpu"}, {"versions": VERSIONS.model_copy(update={"mlx": "0.33"})}):
        assert store.speeds(RIG.model_copy(update=change)) == {}


def test_a_damaged_or_newer_file_is_only_a_miss(tmp_path):
    subject, _ = keep(ProfileStore(tmp_path), "a")
    (file,) = tmp_path.iterdir()
    for content in (file.read_bytes().replace(b'"version": 1', b'"version": 2'), b"{", b"\xff"):
        file.write_bytes(content)
        assert ProfileStore(tmp_path).find(subject) is None


def test_only_the_latest_are_kept(tmp_path):
    store = ProfileStore(tmp_path)
    for number in range(MAX_PROFILES + 2):
        keep(store, str(number), measured_s=number)
    assert [*ProfileStore(tmp_path).speeds(RIG)] == [*map(str, range(2, MAX_PROFILES + 2))]
    assert len([*tmp_path.iterdir()]) == MAX_PROFILES
