"""A whole training step captured as a CUDA graph, and replayed for each batch."""

import argparse

import torch
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, RandomSampler
from torchvision import datasets, models, transforms

BATCH_SIZE = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=800)
    args = parser.parse_args()

    model = models.resnet50(num_classes=8).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    static_images = torch.zeros(BATCH_SIZE, 3, 224, 224, device="cuda")
    static_labels = torch.zeros(BATCH_SIZE, dtype=torch.long, device="cuda")

    def step() -> torch.Tensor:
        loss = cross_entropy(model(static_images), static_labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    warm_up = torch.cuda.Stream()
    warm_up.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warm_up):
        for _ in range(3):
            step()
            optimizer.zero_grad()
    torch.cuda.current_stream().wait_stream(warm_up)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        static_loss = step()

    transform = transforms.Compose([transforms.RandomCrop(224), transforms.ToTensor()])
    dataset = datasets.ImageFolder("images/train", transform)
    sampler = RandomSampler(dataset, num_samples=args.steps * BATCH_SIZE)
    loader = DataLoader(dataset, BATCH_SIZE, sampler=sampler, num_workers=1, pin_memory=True)
    for images, labels in loader:
        static_images.copy_(images, non_blocking=True)
        static_labels.copy_(labels, non_blocking=True)
        graph.replay()
    print(f"last loss {static_loss.item():.3f}")


if __name__ == "__main__":
    main()
