// Installs Paddock's two Python environments before the tests need them, and prints the CPU engine's `bin` folder.

import { peerPython } from "../../scripts/peer/environment.ts";
import { cpuEngine, supervision } from "./peer.ts";

await peerPython(supervision);
process.stdout.write(`${await cpuEngine()}\n`);
