// Decides from the cause of a crash whether the submission or the platform is at fault.

import type { Fault } from "#base/errors.ts";
import type { Service } from "../manifest/service.ts";

interface Blame {
  fault: Fault;
  fix: string;
}

/** The first match wins. Memory comes before the GPU, because NCCL and CUDA also report a lack of it. */
const RULES: readonly [RegExp, Blame][] = [
  [
    /AccessDenied|InvalidAccessKeyId|SignatureDoesNotMatch|NoSuchBucket|botocore\.|s3transfer\.|Invalid repository ID or local directory|File access error|libstreamer|Cannot find any safetensors|SafetensorError/,
    {
      fault: "platform",
      fix: "The operator should check the stored weights, and the endpoint, addressing and credentials with which pods read the store.",
    },
  ],
  [
    /out of memory|No available memory for the cache|KV cache is needed/i,
    {
      fault: "input",
      fix: "Raise serving.gpus, or use a smaller mode, a shorter context or a lower max-num-seqs.",
    },
  ],
  [
    /on startup is less than desired/,
    {
      fault: "platform",
      fix: "The operator should check what else uses the device's memory.",
    },
  ],
  [
    /NVIDIA driver|driver version|CUDA (?:driver|unknown error)|cudaGetDeviceCount|No (?:CUDA|HIP) GPUs|infer device type|NVMLError|NCCL error|ECC error|busy or unavailable|no kernel image|unsupported toolchain/,
    {
      fault: "platform",
      fix: "The operator should check the GPUs, that their driver suits this build of vLLM, and the cluster's runtime_class.",
    },
  ],
  [
    /No space left|Insufficient space|Read-only file system|Permission denied|Address already in use/,
    {
      fault: "platform",
      fix: "The operator should check the machine's disks, shared memory and ports.",
    },
  ],
  [
    /^(?:ImportError|ModuleNotFoundError|exec )|cannot open shared object|^vllm(?: serve)?: error: /,
    {
      fault: "platform",
      fix: "The operator should check that vLLM is complete, and of the version that docs/serving.md names.",
    },
  ],
  [
    /Model architectures .* are not supported|does not recognize this architecture|trust_remote_code|no module or parameter named|weights were not initialized/,
    {
      fault: "input",
      fix: "Submit a model whose architecture and tensors vLLM can load.",
    },
  ],
  [
    /(?:tool[ _-]?call|tool|reasoning)[ _-]?parser|parser could not locate/i,
    {
      fault: "input",
      fix: "Set serving.tool_parser or serving.reasoning_parser to one that suits the model and this vLLM, or to none.",
    },
  ],
  [
    /not supported for the current GPU|Failed to find a kernel|is not divisible by|Unknown quantization method/,
    {
      fault: "input",
      fix: "Use another quantization mode, or another number of GPUs.",
    },
  ],
];

/** Undefined if the cause is not a known one. */
export function blameFor(
  cause: string,
  { vllm_args }: Pick<Service, "vllm_args">,
): Blame | undefined {
  const flags = vllm_args.map((argument) => argument.replace(/=.*/s, ""));
  const isOwnFlag = /^vllm(?: serve)?: error: /.test(cause)
    ? cause.split(/[\s:=/]/).some((word) => flags.includes(word))
    : cause.includes("on startup is less than desired") &&
      flags.includes("--gpu-memory-utilization");
  return isOwnFlag
    ? { fault: "input", fix: "Correct serving.vllm_args." }
    : RULES.find(([pattern]) => pattern.test(cause))?.[1];
}
