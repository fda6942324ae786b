// Plays a video on kinesic's clock, which starts at the first frame, for the report and the labelling page.
//
//   const player = new Player(parent, { controls: true, muted: true, onTime: (seconds) => {} });
//   if (await player.load(url, { frames })) player.play(start, end);    // false if this browser cannot show it
//
// `frames` holds each frame's time in the recording, and makes `time`, `seek` and `step` exact. A later `load` or
// `unload` makes an earlier `load` give null. With no video, the player only keeps the time.
"use strict";

// Browsers round times down to a microsecond or a millisecond, which would show the frame before.
const INTO_FRAME_SECONDS = 0.001;
// Browsers draw this far ahead of their clock, so a later stop would flash the frame after a stretch.
const LOOKAHEAD_SECONDS = 0.03;

class Player {
  frames = null;
  #origin = 0;
  #time = 0;
  #stretch = null;
  #loads = 0;
  #ready = false;
  #following = 0;
  // Whether the wanted time lies beyond the duration that the browser knows so far.
  #unreached = false;

  constructor(parent, { controls = false, muted = false, onTime = null } = {}) {
    const properties = { controls, muted, playsInline: true, preload: "auto" };
    this.video = Object.assign(document.createElement("video"), properties);
    this.onTime = onTime;
    parent.append(this.video);
    // Animation frames stop in a hidden tab, where timeupdate goes on.
    for (const type of ["play", "timeupdate"]) this.video.addEventListener(type, () => this.#follow());
    this.video.addEventListener("ended", () => this.#stretch && !this.#unreached && this.#finish());
    // Chromium underestimates the duration of an MP4 that starts late, and corrects it as it reads on.
    this.video.addEventListener("durationchange", () => {
      if (!this.#unreached) return;
      const stretch = this.#stretch;
      stretch ? this.play(stretch.start, stretch.end, stretch) : this.#go(this.#time);
    });
  }

  get time() {
    return this.#time;
  }

  get playing() {
    return this.#ready && !this.video.paused;
  }

  async load(url, { frames = null } = {}) {
    this.unload();
    const load = this.#loads;
    let shown = await this.#open(url);
    const { seekable, src } = this.video;
    if (shown && load === this.#loads && src.startsWith("http") && !(seekable.length && seekable.end(0) > 0)) {
      // A server without range requests allows no seeking, but a whole copy in memory does.
      const blob = await fetch(url).then((response) => response.blob(), () => null);
      if (load !== this.#loads) return null;
      shown = blob != null && (await this.#open(URL.createObjectURL(blob)));
    }
    if (load !== this.#loads) return null;
    [this.#ready, this.frames] = [shown, frames];
    this.#origin -= frames?.[0] ?? 0;
    if (shown) this.seek(this.#time);
    return shown;
  }

  unload() {
    this.#loads++;
    [this.#ready, this.#unreached, this.#stretch, this.frames] = [false, false, null, null];
    if (this.video.src.startsWith("blob:")) URL.revokeObjectURL(this.video.src);
    this.video.removeAttribute("src");
    this.video.load();
  }

  // When the last of `frames` ends.
  get end() {
    return this.video.duration - this.#origin;
  }

  // Returns the time of the frame that shows at a time, or the time itself if the video does not cover it.
  snap(time) {
    return time >= this.frames?.[0] && time < this.end ? this.frames[this.#indexAt(time)] : time;
  }

  seek(time) {
    this.#stretch = null;
    this.#go(time);
  }

  step(count) {
    this.pause();
    if (!this.frames) return this.seek(Math.max(0, this.#time + count / 25));
    this.seek(this.frames[clamp(this.#indexAt(this.#time) + count, 0, this.frames.length - 1)]);
  }

  // Plays on from here, or plays a stretch and stops on its last frame.
  play(start = null, end = Infinity, { loop = false } = {}) {
    if (start != null) this.#go(start);
    this.#stretch = start == null ? null : { start, end, loop };
    if (start == null) this.#unreached = false;
    if (this.#unreached) return this.video.pause();
    // The promise fails if a pause comes first, or if the browser wants a click before it plays sound.
    if (this.#ready) this.video.play().catch(() => {});
  }

  pause() {
    if (!this.playing) return;
    this.#follow();
    this.#stopAt(this.#time);
  }

  // Chromium never draws a frame that is decoded while the screen is still busy with the last one that played. So
  // once the screen has caught up, the frame is asked for again.
  #stopAt(time) {
    const { video } = this;
    video.pause();
    this.seek(time);
    const target = video.currentTime;
    const again = () => {
      const unmoved = video.paused && !video.seeking && Math.abs(video.currentTime - target) < INTO_FRAME_SECONDS;
      if (unmoved) video.currentTime = target + INTO_FRAME_SECONDS / 10;
    };
    video.addEventListener("seeked", () => requestAnimationFrame(() => requestAnimationFrame(again)), { once: true });
  }

  #open(url) {
    const { video } = this;
    return new Promise((resolve) => {
      const stop = new AbortController();
      const settle = (shown) => (stop.abort(), resolve(shown));
      const on = (type, listener) => video.addEventListener(type, listener, { signal: stop.signal });
      on("error", () => settle(false));
      on("loadstart", () => on("emptied", () => settle(false)));
      // A file whose sound alone can be decoded loads without an error, and has no width.
      on("loadedmetadata", () => video.videoWidth || settle(false));
      // Browsers differ on whether the clock of a file that starts late starts at 0, so the first frame tells.
      video.src = url;
      video.requestVideoFrameCallback((_, { mediaTime }) => {
        if (!stop.signal.aborted) this.#origin = mediaTime;
        settle(true);
      });
    });
  }

  #indexAt(time) {
    return Math.max(0, bisect(this.frames, (frame) => frame > time + INTO_FRAME_SECONDS) - 1);
  }

  #go(time) {
    this.#time = this.snap(time);
    const target = this.#origin + this.#time + INTO_FRAME_SECONDS;
    this.#unreached = this.#ready && target > this.video.duration;
    if (this.#ready) this.video.currentTime = target;
    this.onTime?.(this.#time);
  }

  #follow() {
    if (this.playing) this.#unreached = false;
    if (!this.#ready || this.#unreached) return;
    const { video } = this;
    const time = video.currentTime - this.#origin - INTO_FRAME_SECONDS;
    if (this.playing && time >= this.#stretch?.end - LOOKAHEAD_SECONDS * video.playbackRate) return this.#finish();
    if (!video.seeking && (this.playing || video.controls)) this.#time = this.snap(Math.max(0, time));
    this.onTime?.(this.#time);
    cancelAnimationFrame(this.#following);
    if (this.playing) this.#following = requestAnimationFrame(() => this.#follow());
  }

  #finish() {
    const { start, end, loop } = this.#stretch;
    if (loop) return this.play(start, end, { loop });
    this.#stopAt(Math.max(start, Math.min(end, this.video.duration - this.#origin) - 3 * INTO_FRAME_SECONDS));
  }
}
