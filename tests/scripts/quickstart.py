"""A data set class, a convolutional classifier, a test loop and a checkpoint."""

import torch
import torch.nn as nn
import torch.nn.functional as F
import torch.optim as optim
from torch.optim.lr_scheduler import StepLR
from torch.utils.data import DataLoader, Dataset, random_split

torch.manual_seed(0)
torch.cuda.manual_seed_all(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Bars(Dataset):
    """Noise, with one of four rows or columns lit."""

    def __init__(self, count):
        self.labels = torch.randint(0, 4, (count,))
        self.images = torch.randn(size=(count, 8, 8)) * 0.3
        for image, label in zip(self.images, self.labels, strict=True):
            if label < 2:
                image[label * 4] += 1
            else:
                image[:, (label - 2) * 4] += 1

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, idx):
        return self.images[idx].unsqueeze(0), self.labels[idx].item()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 8, 3, 1, padding=1)
        self.dropout = nn.Dropout(0.1)
        self.fc = nn.Linear(8 * 4 * 4, 4)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.conv(x)), 2)
        return F.log_softmax(self.fc(self.dropout(torch.flatten(x, 1))), dim=1)


def init_weights(m):
    if isinstance(m, nn.Linear):
        torch.nn.init.xavier_uniform_(m.weight)
        m.bias.data.fill_(0.01)


train_set, test_set = random_split(Bars(320), [0.8, 0.2], generator=torch.Generator().manual_seed(1))
train_loader = DataLoader(train_set, batch_size=32, shuffle=True, pin_memory=False)
test_loader = DataLoader(test_set, batch_size=50)
model = Net().apply(init_weights).to(device)
print(model, f"{sum(p.numel() for p in model.parameters() if p.requires_grad):,} parameters")
optimizer = optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
scheduler = StepLR(optimizer, step_size=1, gamma=0.7)

for epoch in range(3):
    model.train()
    for data, target in train_loader:
        data, target = data.to(device), target.to(device)
        optimizer.zero_grad()
        loss = F.nll_loss(model(data), target)
        loss.backward()
        optimizer.step()
    scheduler.step()
    print(f"epoch {epoch}: loss {loss:>7f}, lr {scheduler.get_last_lr()[0]:.4f}")

torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "loss": loss}, "checkpoint.pt")
model = Net().to(device)
model.load_state_dict(torch.load("checkpoint.pt", map_location=device, weights_only=True)["model"])
model.eval()
correct, confusion = 0, torch.zeros(4, 4, dtype=torch.long)
with torch.no_grad():
    for data, target in test_loader:
        _, predicted = torch.max(model(data.to(device)).data, 1)
        correct += (predicted.cpu() == target).type(torch.float).sum().item()
        for t, p in zip(target.view(-1), predicted.view(-1), strict=True):
            confusion[t.long(), p.long()] += 1
print(confusion, confusion.diag() / confusion.sum(1))
assert confusion.trace() == correct and correct / len(test_loader.dataset) > 0.9
