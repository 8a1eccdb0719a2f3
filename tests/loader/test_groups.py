"""The order of buckets and aspect groups: on any ranks, resumed anywhere, and with bad files."""

import json
import pickle
from collections import Counter
from itertools import islice

import numpy as np
import pytest

import feedline as fl
from feedline import transforms as T
from tests.support.images import noise
from tests.support.loaders import dealt_back, flat, rows, steps_of
from tests.support.shards import tar_bytes, webdataset_members, write

SHAPES = [(20, 20)] * 13 + [(18, 40)] * 9 + [(45, 21)] * 6 + [(12, 50)]
SHAPES = [SHAPES[i] for i in np.random.default_rng(0).permutation(len(SHAPES))]
IMAGES = [noise(*shape, seed=i) for i, shape in enumerate(SHAPES)]
COUNT = len(IMAGES)
BUCKETS = T.ResizeToBucket(16, random_crop=True, multiple=4)


def loader_of(batch_size=3, data=None, steps=BUCKETS, **options):
    options = {"shuffle": True, "threads": 1} | options
    return fl.Loader(fl.open(IMAGES) if data is None else data, steps, batch_size, **options)


def ranks_of(world, batch_size, state=None, **options):
    loaders = [loader_of(batch_size, shard=(rank, world), **options) for rank in range(world)]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize(
    ("world", "batch_size", "pad"), [(1, 4, False), (3, 2, False), (2, 5, True)]
)
def test_ranks_have_one_shape_at_a_step_and_every_sample_once(world, batch_size, pad, shuffle):
    loaders = ranks_of(world, batch_size, pad=pad, shuffle=shuffle)
    ranks = [list(loader) for loader in loaders]
    assert {len(own) for own in ranks} == {len(loaders[0])}
    for step in zip(*ranks, strict=True):
        (shape,) = {batch["image"].shape for batch in step}
        assert len({SHAPES[i] for batch in step for i in batch["index"]}) == 1
        assert shape[0] == batch_size or not pad
    whole = dealt_back([steps_of(own) for own in ranks])
    assert sorted(index for index, _ in flat(whole)) == list(range(COUNT))
    assert whole == steps_of(loader_of(world * batch_size, shuffle=shuffle))


def test_each_epoch_mixes_anew_and_small_buckets_come_anywhere():
    loader, lone = loader_of(), SHAPES.index((12, 50))
    epochs = [[batch["index"].tolist() for batch in loader] for _ in range(60)]
    assert len({repr(epoch) for epoch in epochs}) == 60
    places = [epoch.index([lone]) / (len(loader) - 1) for epoch in epochs]
    assert min(places) == 0 and max(places) == 1 and 0.35 < np.mean(places) < 0.65


@pytest.mark.parametrize("options", [{}, {"drop_last": True}, {"epochs": 2}, {"weighted": True}])
def test_a_pass_resumes_exactly_at_every_step(options):
    options = dict(options)
    if options.pop("weighted", False):
        options["data"] = fl.open(IMAGES).weighted(np.arange(COUNT))
    loader, states, whole = loader_of(**options), [], []
    for batch in loader:
        whole.append(rows(batch)), states.append(loader.state_dict())
    assert len(whole) == len(loader)
    following = steps_of(loader)
    for taken, state in enumerate(states, 1):
        (resumed,) = ranks_of(1, 3, state, **options)
        assert resumed.state_dict() == state
        assert steps_of(resumed) == whole[taken:]
    assert steps_of(resumed) == following


def test_an_epoch_goes_on_with_other_ranks_and_batch_sizes():
    seen, state = [], None
    for world, batch_size, steps in (1, 3, 2), (2, 2, 2), (3, 1, 1), (1, 5, None):
        loaders = ranks_of(world, batch_size, state)
        seen += flat(dealt_back([steps_of(islice(loader, steps)) for loader in loaders]))
        (state,) = {json.dumps(loader.state_dict()) for loader in loaders}
        state = json.loads(state)
    assert sorted(seen) == sorted(flat(steps_of(loader_of())))


@pytest.mark.parametrize("drop_last", [False, True])
def test_accelerate_skips_whole_steps(drop_last):
    options = {"epochs": 2, "drop_last": drop_last}
    whole = steps_of(loader_of(**options))
    for skipped in range(len(whole) + 1):
        assert steps_of(loader_of(**options)._pass_from(skipped)) == whole[skipped:]


def test_an_endless_pass_is_its_epochs_and_a_copy_is_the_same():
    loader = loader_of()
    copy = pickle.loads(pickle.dumps(loader))
    epochs = steps_of(loader) + steps_of(loader)
    assert steps_of(islice(loader_of(epochs=None), len(epochs))) == epochs
    assert steps_of(copy) + steps_of(copy) == epochs


def test_groups_may_change_only_between_epochs():
    plain = {"steps": T.RandomResizedCrop(8)}
    other = {"steps": T.ResizeToBucket(buckets=[(8, 8), (8, 16)], max_crop=1)}
    for before, after, words in [
        (plain, {}, "without buckets"),
        ({}, plain, "with buckets"),
        ({}, other, "sizes have changed"),
    ]:
        first, second = loader_of(**before), loader_of(**after)
        list(islice(first, 2))
        with pytest.raises(fl.ConfigError, match=words):
            second.load_state_dict(first.state_dict())
        list(first)
        second.load_state_dict(first.state_dict())
        assert len(flat(steps_of(second))) == COUNT
    assert loader_of(**plain).state_dict()["version"] == 1


@pytest.mark.parametrize("taken", [[], [0, 0, 0, 99], [0, 0, -1, 0], [0, 0, 0, "1"], None])
def test_a_damaged_state_is_refused(taken):
    loader = loader_of()
    list(islice(loader, 2))
    with pytest.raises(fl.ConfigError, match="'taken'"):
        loader_of().load_state_dict(loader.state_dict() | {"taken": taken})


def test_drop_last_gives_full_batches_and_says_what_never_comes(caplog):
    batches = list(loader_of(4, drop_last=True))
    assert [len(batch["index"]) for batch in batches] == [4] * 6
    assert caplog.text.count("1 samples never come") == 1
    with pytest.raises(fl.ConfigError, match=r"largest group .* has 13 samples"):
        loader_of(14, drop_last=True)


def test_drop_last_is_judged_by_the_ranks_of_the_job(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(fl.ConfigError, match="no batch of 16"):
        next(iter(loader_of(4, drop_last=True, shard="auto", epochs=None)))


def test_weights_are_followed_within_and_across_groups():
    weights = np.arange(COUNT) % 4
    loader = loader_of(data=fl.open(IMAGES).weighted(weights), epochs=300)
    drawn = Counter()
    for batch in loader:
        assert len({SHAPES[i] for i in batch["index"]}) == 1
        drawn.update(batch["index"].tolist())
    found, wanted = np.array([drawn[i] for i in range(COUNT)]), weights / weights.mean() * 300
    assert found.sum() == 300 * COUNT
    assert (abs(found - wanted) <= 7 * np.sqrt(wanted)).all()


def test_an_image_that_no_bucket_fits_is_named_or_skipped():
    data = fl.open([*IMAGES, noise(4, 90), b"junk", noise(90, 4)])
    with pytest.raises(fl.DataError, match=r"image 29 .* 90x4 pixels.*max_crop.*'image 31"):
        loader_of(data=data)
    loaders = ranks_of(2, 2, data=data, on_error="skip", max_error_share=0.5)
    whole = dealt_back([steps_of(loader) for loader in loaders])
    assert sorted(index for index, _ in flat(whole)) == list(range(COUNT))
    assert sorted(error.index for loader in loaders for error in loader.errors) == [29, 30, 31]
    with pytest.raises(fl.SampleError, match="image 29"):
        list(loader_of(data=fl.open([*IMAGES, b"junk"])))


def test_a_batch_that_fails_whole_keeps_its_shape():
    data = fl.open([*IMAGES, b"junk"])
    ranks = [list(loader) for loader in ranks_of(2, 1, data=data, on_error="skip")]
    for one, other in zip(*ranks, strict=True):
        assert one["image"].shape == other["image"].shape
    assert sum(batch["valid"].sum() for own in ranks for batch in own) == COUNT


def test_aspect_groups_are_torchvisions_and_save_padding():
    steps = [T.RandomHorizontalFlip(), T.PadBatch()]
    grouped, plain = (list(loader_of(steps=[*steps, *more])) for more in ([T.GroupByAspect()], []))
    for batch in grouped:
        assert len({SHAPES[i][1] / SHAPES[i][0] >= 2 for i in batch["index"]}) == 1
    assert 1.5 * sum(b["image"].size for b in grouped) < sum(b["image"].size for b in plain)
    sizes = np.array([(100, width) for width in (49, 50, 79, 80, 99, 100, 126, 199, 200)])
    assert T.GroupByAspect().groups(sizes).tolist() == [0, 1, 2, 3, 3, 4, 5, 6, 7]
    assert T.GroupByAspect(0).groups(sizes).tolist() == [0] * 5 + [1] * 4


def test_what_cannot_go_with_groups_is_refused(tmp_path):
    shards = fl.open(write(tmp_path / "a.tar", tar_bytes(webdataset_members(range(4)))))
    for options, words in [
        ({"data": shards, "shuffle": "shards"}, "needs every image's size"),
        ({"repeats": 2}, "repeats"),
        ({"steps": [BUCKETS, T.CenterCrop(8)]}, "last to change the size"),
        ({"steps": [BUCKETS, T.GroupByAspect()]}, "groups the batches already"),
        ({"steps": T.RandomApply([BUCKETS])}, "chooses for each sample"),
    ]:
        with pytest.raises(fl.ConfigError, match=words):
            loader_of(**options)
