"""The two places where Detection3DArray's bytes are handled directly, against the library's own."""

import numpy as np
import pytest
from support import parsed

from hyperdum_ros.frame import Detection
from hyperdum_ros.messages.basics import header
from hyperdum_ros.messages.boxes import from_message, from_wire
from hyperdum_ros.messages.detections import detection_array
from hyperdum_ros.messages.typestore import serialised


@pytest.mark.parametrize("seed", range(24))
def test_any_lengths_of_names_and_lists(seed):
    rng = np.random.default_rng(seed)
    names = ["é" * (seed % 3) + "c" * length for length in rng.permutation(9)]
    detections = [
        Detection(
            tuple(box[:3]),
            tuple(box[3:6]),
            box[6],
            {name: rng.random() for name in names[index % 4 : 3]},
            (1, 2, 3),
            {},
        )
        for index, box in enumerate(rng.uniform(0.1, 3, (seed % 13, 7)).tolist())
    ]
    packed = detection_array(header(10**18 + seed, "f" * (seed % 9)), detections)
    message = parsed(packed)
    assert serialised(message) == packed.data
    assert [{r.hypothesis.class_id: r.hypothesis.score for r in d.results} for d in message.detections] == [
        detection.scores for detection in detections
    ]
    fast, plain = from_wire(packed.data, 5), from_message(message, 5)
    assert fast[:4] == plain[:4]
    np.testing.assert_array_equal(fast.scores, plain.scores)
    np.testing.assert_allclose(fast.boxes, np.reshape([d.box for d in detections], (-1, 7)))
    for end in rng.integers(len(packed.data), size=10):
        with pytest.raises(Exception, match=r"bounds|too soon|unpack|offset|negative"):
            from_wire(packed.data[:end], 5)
