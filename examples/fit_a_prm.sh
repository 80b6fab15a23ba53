set -e
# Sample solutions, grade them by their answers, and fit a head and a table of drafts.
throw fit-prm problems.csv --model HuggingFaceTB/SmolLM2-135M-Instruct --system-prompt "Solve the math problem." --max-tokens 96 --out head.safetensors
# Search with them, under the same prompt.
throw solve "Tom has 3 apples and buys 4 more. How many apples does he have?" --model HuggingFaceTB/SmolLM2-135M-Instruct --system-prompt "Solve the math problem." --max-tokens 96 --prm head.safetensors --drafts head.safetensors.drafts
