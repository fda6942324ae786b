// Shows the open recording's video, or says why there is none.
import { address, ask, percent } from "./common.js";

export class Stage {
  #shows = 0;

  constructor(onTime) {
    this.player = new Player(byId("picture"), { onTime });
    const { video } = this.player;
    video.onplay = video.onpause = video.onemptied = () => (byId("play").textContent = video.paused ? "Play" : "Pause");
    video.onvolumechange = () => (byId("mute").textContent = video.muted ? "Unmute" : "Mute");
    byId("speed").onchange = () => this.changeSpeed(0);
  }

  changeSpeed(steps) {
    const speed = byId("speed");
    speed.selectedIndex = clamp(speed.selectedIndex + steps, 0, speed.length - 1);
    this.player.video.playbackRate = this.player.video.defaultPlaybackRate = parseFloat(speed.value);
  }

  say(text) {
    this.#shows++;
    this.player.unload();
    this.#instead(text);
  }

  // Resolves to whether the video is there. The column that was last chosen is kept where a recording has it.
  async show({ id, videos, crop }) {
    const choice = byId("stream");
    const stream = videos.includes(choice.value) ? choice.value : videos[0];
    choice.replaceChildren(...videos.map((name) => make("option", { value: name, selected: name === stream }, name)));
    choice.hidden = videos.length < 2;
    this.say(stream ? "" : "This recording has no video on this machine.");
    const shows = this.#shows;
    try {
      while (stream && shows === this.#shows) {
        const answer = await ask("frames", { id, stream });
        if (shows !== this.#shows) break;
        if (typeof answer === "number") this.#instead(copying(answer));
        else return await this.#load(address("media/video", { id, stream }), new Float64Array(answer), crop);
      }
    } catch (error) {
      if (shows === this.#shows) this.#instead(error.message);
    }
    return false;
  }

  async #load(url, frames, crop) {
    this.#instead("");
    const shown = await this.player.load(url, { frames });
    if (shown === false) this.#instead("This browser cannot play H.264 video. Chrome, Edge, Firefox and Safari can.");
    if (!shown) return false;
    byId("picture").style.setProperty("--aspect", this.player.video.videoWidth / this.player.video.videoHeight);
    const [left, top, right, bottom] = crop ?? [0, 0, 1, 1];
    byId("crop").style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
    byId("crop").hidden = !crop;
    return true;
  }

  #instead(text) {
    Object.assign(byId("instead"), { textContent: text, hidden: !text });
    byId("picture").hidden = Boolean(text);
  }
}

export const copying = (share) => `Making a copy that the browser can play: ${percent(share)}. It is kept for next time.`;
