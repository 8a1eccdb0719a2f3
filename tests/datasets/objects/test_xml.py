"""Pascal VOC's XML, and CVAT's."""

import pytest

import feedline as fl
from feedline.errors import DataError, SampleError
from tests.support.annotations import (
    CLASSES,
    EXPECTED,
    SCENES,
    scenes_in,
    voc_xml,
    write_images,
    write_text,
    write_voc,
)


@pytest.mark.parametrize(
    ("images", "annotations", "split"),
    [
        ("JPEGImages", "Annotations", None),
        ("VOCdevkit/VOC2007/JPEGImages", "VOCdevkit/VOC2007/Annotations", None),
        ("JPEGImages/day1", "Annotations/day1", None),
        ("photos", "xml", None),
        ("", "", None),
        ("train", "train", "train"),
        ("images/val", "annotations/val", "val"),
    ],
)
def test_layouts(tmp_path, images, annotations, split):
    write_voc(tmp_path / images, tmp_path / annotations)
    assert scenes_in(fl.open(tmp_path, split=split, boxes=True)) == EXPECTED


def test_a_split_that_lacks_a_class_is_numbered_like_the_rest(tmp_path):
    write_voc(tmp_path / "voc/JPEGImages", tmp_path / "voc/Annotations")
    for name, text in {"train": "a\nb\n", "val": "c\r\n", "dog_val": "c  1\nb -1\n"}.items():
        write_text(tmp_path / f"voc/ImageSets/Main/{name}.txt", text)
    write_voc(tmp_path / "export/train", tmp_path / "export/train")
    write_voc(tmp_path / "export/valid", tmp_path / "export/valid", "c")
    for source, split in (("voc", "val"), ("voc", "dog_val"), ("export", "val")):
        dataset = fl.open(tmp_path / source, split=split, boxes=True)
        assert (dataset.classes, scenes_in(dataset)) == (CLASSES, {"c.jpg": SCENES["c"]})
    with pytest.raises(DataError, match=r"the splits 'train', 'val'\. Choose"):
        fl.open(tmp_path / "voc", boxes=True)
    (tmp_path / "voc/Annotations/b.xml").unlink()
    with pytest.raises(SampleError, match=r"train\.txt, line 2, lists this image"):
        fl.open(tmp_path / "voc", split="train", boxes=True)[1]


def test_objects_inside_a_wrapper_are_read(tmp_path):
    write_voc(tmp_path, tmp_path)
    text = voc_xml(SCENES["c"]).replace("<object>", "<objects><object>")
    write_text(tmp_path / "c.xml", text.replace("</object>", "</object></objects>"))
    assert scenes_in(fl.open(tmp_path, boxes=True)) == EXPECTED


def test_parts_are_not_objects_and_difficult_ones_are_crowds(tmp_path):
    write_voc(tmp_path, tmp_path)
    part = "<part><name>paw</name><bndbox><xmin>5</xmin></bndbox></part><difficult>1</difficult>"
    write_text(tmp_path / "c.xml", voc_xml(SCENES["c"], part))
    write_images(tmp_path, ["d"])
    dataset = fl.open(tmp_path, boxes=True)
    assert (dataset.classes, scenes_in(dataset)) == (CLASSES, EXPECTED)
    assert [sample["objects"]["iscrowd"].tolist() for sample in dataset] == [[0, 0], [], [1]]
    assert "images without an XML file: 1" in str(dataset)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("</name>", "", "line 3: it is not XML"),
        ("<xmax>20", "<xmax>wide", "object 1: its <bndbox/xmax> is 'wide'"),
        ("<xmin>1<", "<xmin>50<", "object 1: .*negative width"),
        ("dog", "", "object 1: it has no <name>"),
        ("<annotation>", '<!DOCTYPE a [<!ENTITY x "y">]><annotation>&x;', "not expanded"),
        ("<annotation>", '<!DOCTYPE a [<!ENTITY x SYSTEM "a.xml">]><annotation>&x;', "entities"),
    ],
)
def test_a_malformed_file_fails_its_own_image(tmp_path, old, new, cause):
    write_voc(tmp_path, tmp_path)
    write_text(tmp_path / "c.xml", voc_xml(SCENES["c"]).replace(old, new))
    dataset = fl.open(tmp_path, boxes=True)
    with pytest.raises(SampleError, match=rf"c\.xml.*{cause}"):
        dataset[2]
    assert scenes_in(dataset[:1]) == {"a.jpg": SCENES["a"]}


def test_cvats_own_xml(tmp_path):
    write_images(tmp_path / "images")
    text = """<annotations><meta><task><labels>
        <label><name>cat</name></label><label><name>dog</name></label></labels></task></meta>
        <image name="a.jpg" width="80" height="40">
          <box label="dog" xtl="10" ytl="5" xbr="30" ybr="25" rotation="0.00"/>
          <polygon label="cat" points="40,10;80,10;60,40"/>
        </image>
        <image name="b.jpg"><polyline label="cat" points="1,1;2,2"/></image>
        <image name="c.jpg"><box label="dog" xtl="0" ytl="0" xbr="20" ybr="10"/></image>
        </annotations>"""
    write_text(tmp_path / "annotations.xml", text)
    dataset = fl.open(tmp_path, boxes=True)
    assert scenes_in(dataset) == EXPECTED
    assert "neither upright boxes nor polygons: 1" in str(dataset)
