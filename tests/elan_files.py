"""Writes ELAN files as a lab would have them, without kinesic's own writer."""


def write_elan(path, tiers, videos=None, version="3.0"):
    """`tiers` maps (name, participant) to (start, end, label) rows, and `videos` maps files to offsets."""
    slots, body = [], ""
    for (name, participant), rows in tiers.items():
        body += f'<TIER TIER_ID="{name}" PARTICIPANT="{participant}" LINGUISTIC_TYPE_REF="plain">'
        for start, end, label in rows:
            n = len(slots)
            slots += [(round(start * 1000), n + 1), (round(end * 1000), n + 2)]
            body += (
                f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a{n + 1}" TIME_SLOT_REF1="ts{n + 1}" '
                f'TIME_SLOT_REF2="ts{n + 2}"><ANNOTATION_VALUE>{label}</ANNOTATION_VALUE>'
                "</ALIGNABLE_ANNOTATION></ANNOTATION>"
            )
        body += "</TIER>"
    header = "".join(
        f'<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/lab/{name}" RELATIVE_MEDIA_URL="./{name}" '
        f'MIME_TYPE="video/mp4" TIME_ORIGIN="{origin}"/>'
        for name, origin in (videos or {"a.mp4": 0}).items()
    )
    order = "".join(f'<TIME_SLOT TIME_SLOT_ID="ts{n}" TIME_VALUE="{time}"/>' for time, n in sorted(slots))
    path.write_text(
        f'<ANNOTATION_DOCUMENT AUTHOR="" DATE="2025-01-01T00:00:00Z" FORMAT="{version}" VERSION="{version}">'
        f'<HEADER TIME_UNITS="milliseconds">{header}</HEADER><TIME_ORDER>{order}</TIME_ORDER>{body}'
        '<LINGUISTIC_TYPE LINGUISTIC_TYPE_ID="plain" TIME_ALIGNABLE="true"/></ANNOTATION_DOCUMENT>'
    )
    return path
