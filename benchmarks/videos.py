"""Makes H.264 videos to time, which cost a decoder about as much as a camera's do."""

import av
import cv2
import numpy as np

RATE, KEYFRAME_INTERVAL = 30, 30


def write_h264(path, pictures, size, rate=RATE, bit_rate=None):
    """Encode BGR pictures with CABAC and B-frames, and return the path."""
    options = {"preset": "superfast", "bf": "2", "g": str(KEYFRAME_INTERVAL)}
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", rate, options)
        stream.width, stream.height = size
        stream.bit_rate = bit_rate or 0
        for picture in pictures:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(cv2.resize(picture, size), format="bgr24")))
        file.mux(stream.encode())
    return path


def scene(size, count, seed=0):
    """Yield a textured room, with sensor noise, in which two textured discs move."""
    rng = np.random.default_rng(seed)
    layers = [
        cv2.resize(rng.random((n, n, 3), np.float32), size, interpolation=cv2.INTER_CUBIC)
        for n in (5, 30, 200)
    ]
    room = (np.mean(layers, axis=0) * 400 - 75).clip(0, 245).astype(np.uint8)
    noise = rng.integers(0, 8, (7, *room.shape), np.uint8)
    for index in range(count):
        angle, mask = 2 * np.pi * index / count, np.zeros(room.shape[:2], np.uint8)
        for phase in (0, 2):
            centre = np.multiply(size, 0.5 + 0.3 * np.sin([angle + phase, 2 * angle + phase]))
            cv2.circle(mask, centre.astype(int).tolist(), size[1] // 5, 1, -1)
        moving = np.roll(room, (size[1] // 3, 5 * index), axis=(0, 1))
        yield cv2.add(cv2.copyTo(moving, mask, room.copy()), noise[index % len(noise)])


def looped(source, path, frames):
    """Repeat a video without encoding it again, until it has at least `frames`. Returns their number."""
    count = 0
    with av.open(path, "w") as file, av.open(source) as original:
        stream = file.add_stream_from_template(track := original.streams.video[0])
        file.metadata["title"] = path.name  # Identical files would be extracted only once.
        while count < frames:
            shift = round(count / RATE / track.time_base)
            original.seek(0)
            for packet in original.demux(track):
                if packet.size:
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    file.mux(packet)
                    count += 1
    return count
