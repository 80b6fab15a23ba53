set -e
# Record eight whole solutions to each problem.
throw eval problems.csv --out run --preset smol --strategy best_of_n --no-early-stop --batch
# Compare THROW with the baselines on those solutions, at three lengths of Stage I.
throw replay run --stage1-tokens 96,32,64 --out run/replay
# Find the cheapest settings that keep the accuracy, and use them.
throw tune run --out tuned.json
throw solve "Tom has 3 apples and buys 4 more. How many apples does he have?" --preset tuned.json
